"""timm's ResNet-18 under Lightning, on class folders. Prints the accuracy of its best epoch as JSON."""

import argparse
import copy
import json
from pathlib import Path

import lightning
import timm
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder


class Classifier(lightning.LightningModule):
    def __init__(self, network, rate):
        super().__init__()
        self.network, self.rate, self.best = network, rate, (-1, None)

    def training_step(self, batch):
        return F.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("accuracy", (self.network(batch[0]).argmax(1) == batch[1]).float().mean())

    def on_train_epoch_end(self):
        if (accuracy := self.trainer.callback_metrics["accuracy"].item()) > self.best[0]:
            self.best = accuracy, copy.deepcopy(self.state_dict())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.rate, fused=True)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.rate, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train, dev and test")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--bf16", action="store_true")
    options = parser.parse_args()

    lightning.seed_everything(0)
    classes = len(ImageFolder(options.data / "train").classes)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes)
    model = Classifier(network.to(memory_format=torch.channels_last), options.rate)
    preprocessing = timm.data.resolve_model_data_config(network, {"img_size": options.size})

    def loader(split):
        training = split == "train"
        transform = timm.data.create_transform(**preprocessing, is_training=training, scale=(0.6, 1))
        return DataLoader(ImageFolder(options.data / split, transform), 32, shuffle=training, num_workers=1)

    trainer = lightning.Trainer(
        accelerator="cpu",
        precision="bf16-mixed" if options.bf16 else "32-true",
        max_epochs=options.epochs,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, loader("train"), loader("dev"))
    model.load_state_dict(model.best[1])
    (test,) = trainer.validate(model, loader("test"), verbose=False)
    print(json.dumps({"valid": model.best[0], "test": test["accuracy"]}))


if __name__ == "__main__":
    main()
