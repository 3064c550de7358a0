"""CoEval: tasks written by teacher models, and answers scored by a panel of judge models."""
