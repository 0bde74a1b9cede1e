# Muon for hidden matrices and AdamW for the rest: dearer steps than AdamW, but far fewer.
_target_: trainkit.optim.muon.Muon
lr: 3.0e-3
weight_decay: 0.01
