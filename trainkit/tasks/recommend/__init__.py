"""Sequential recommendation: from a log of events to each user's next item."""
