"""Reading users' files, caching what is made of them, and planning batches."""
