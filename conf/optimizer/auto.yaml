# Muon for a model from scratch, and AdamW for a pretrained one, whose large matrices make Muon's steps dear.
_target_: ${if:${oc.select:model.name,null},trainkit.optim.adamw.AdamW,trainkit.optim.muon.Muon}
lr: ${if:${oc.select:model.name,null},5.0e-5,3.0e-3}
weight_decay: 0.01
