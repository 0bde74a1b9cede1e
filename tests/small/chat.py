from tiny_causal import tiny_model


def overrides():
    return [f"model.name={tiny_model('tiny')}", "model.max_output_length=6"]
