# Any image network of Hugging Face's transformers or of timm, as a classifier.
_target_: trainkit.tasks.classify.image_model.ImageClassifier
name: facebook/dinov2-small  # a hub id such as timm/resnet18.a1_in1k, id@revision, or a folder
frozen: 0.67  # the input layers, and this share of the blocks; null trains all
head_examples: 2000  # on whose frozen features the head is fitted first
lora_rank: null  # such as 16: train small adapters, and leave the model's weights frozen
