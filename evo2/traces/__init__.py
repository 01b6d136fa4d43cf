"""Reading traces: as turns, as text for a model, as causes of failure, as metrics, and as exports."""
