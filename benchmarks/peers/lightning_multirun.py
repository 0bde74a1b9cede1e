"""last_phone.py as a plain Hydra application over Lightning, which logs, validates and keeps the best."""

import hydra
import lightning
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from last_phone import network, read
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

DEFAULTS = {"folder": "???", "lr": 1e-3, "seed": 0, "steps": 200, "tuned": False, "announce": False}
ConfigStore.instance().store("config", DEFAULTS)


class LastPhone(lightning.LightningModule):
    def __init__(self, lr: float, fused: bool) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = network()

    def training_step(self, batch):
        self.log("train_loss", loss := cross_entropy(self.network(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch):
        self.log("valid_loss", cross_entropy(self.network(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.hparams.lr, (0.9, 0.98), fused=self.hparams.fused)


@hydra.main(config_name="config", version_base="1.3")
def main(config) -> None:
    lightning.seed_everything(config.seed, verbose=False)
    splits, best = read(config.folder), ModelCheckpoint(monitor="valid_loss")
    quick = {"enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    announce = LambdaCallback(on_train_batch_end=lambda *_: print("updated", flush=True))
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=config.steps,
        val_check_interval=config.steps // 4,
        check_val_every_n_epoch=None,
        gradient_clip_val=1.0,
        callbacks=[best, announce] if config.announce else [best],
        default_root_dir=HydraConfig.get().runtime.output_dir,
        **(quick if config.tuned else {}),
    )
    loaders = DataLoader(splits["train"], 64, shuffle=True), DataLoader(splits["valid"], 64)
    trainer.fit(LastPhone(config.lr, config.tuned), *loaders)
    print(f"\nbest {best.best_model_score.item()}")


if __name__ == "__main__":
    main()
