from tiny_classifiers import class_folders, tiny_vision


def overrides():
    # Each process draws its own crops, and two are to learn exactly what one does.
    return [f"model.name={tiny_vision('tiny-vision')}", "data.zoom=0"]


def write_files():
    class_folders("photos", 6)
    class_folders("new-photos", 1, seed=1)
