"""Scoring variants on as few search tasks as it takes to find the best."""
