from tiny_classifiers import table, tiny_encoder, topic_rows


def overrides():
    return [f"model.name={tiny_encoder('tiny-encoder')}"]


def write_files():
    table("tickets.csv", "text label", topic_rows(30))
    table("new-tickets.csv", "text", [row[:1] for row in topic_rows(3, seed=1)])
