"""The posterior over items: priors, answer models and question selection."""
