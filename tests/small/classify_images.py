from tiny_classifiers import class_folders, tiny_vision


def overrides():
    return [f"model.name={tiny_vision('tiny-vision')}"]


def write_files():
    class_folders("photos", 6)
    class_folders("new-photos", 1, seed=1)
