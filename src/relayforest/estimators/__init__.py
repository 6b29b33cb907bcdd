"""The scikit-learn estimators, their parameters and their inputs."""
