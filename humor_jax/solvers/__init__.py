"""What is fitted in closed form: the baseline, kernel ridge and stacking."""
