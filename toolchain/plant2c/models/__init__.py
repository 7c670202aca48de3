"""The model families, their structure searches and model files."""
