"""`gonogo profile` and `%%gonogo`: where a program's time goes, and what a plain port would gain."""
