"""The fairseq task, model, criterion and optimizers. Only this package imports fairseq."""
