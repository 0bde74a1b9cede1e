"""Language models of plain text: a small GPT from scratch, or a pretrained model trained further."""
