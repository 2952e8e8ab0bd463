"""The data's own distribution as a fit."""
