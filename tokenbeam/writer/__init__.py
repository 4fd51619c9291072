"""The writing half of a job: sorted parts, the plan made from their indexes, and the shards."""
