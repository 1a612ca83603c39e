"""The tuned CPU code that several studies time. Without the `rivals` extra, MKL's cases are skipped."""
