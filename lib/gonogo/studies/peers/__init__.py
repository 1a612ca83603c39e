"""The implementations that several studies time beside gonogo's."""
