"""The experiments of `trainkit check`. Each trains a fresh model briefly, and yields what it found."""
