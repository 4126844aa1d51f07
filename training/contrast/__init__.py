"""The contrastive objective: encoder pairs, queues and losses."""
