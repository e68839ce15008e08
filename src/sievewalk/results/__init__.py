"""What is done with draws: verdicts, summaries, plots, reports and files. Knows no sampler."""
