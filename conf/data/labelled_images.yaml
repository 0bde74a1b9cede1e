# Images with their labels, under the preprocessing of model.name.
_target_: trainkit.tasks.classify.images.LabelledImages
model: ${model.name}
train: null  # a folder of class folders or of splits, or a table; without one, a small sample is used
valid: null  # without one, it is held out from train, evenly over the labels
test: null
image: image  # a table's column of paths
label: label  # a table's column, or a list of 0/1 columns
kind: null  # single, multi or number; null decides from the data
size: null  # in pixels; null is the model's own, or 140 for DINOv2. Larger is slower, and sees finer detail
flip: false  # also train on mirror images, if left and right do not matter
batch_size: 32
