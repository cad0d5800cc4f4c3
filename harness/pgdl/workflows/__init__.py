"""What the commands do: score, predict, rank and leaderboard."""
