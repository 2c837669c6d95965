"""Protocol adapters over the operations in `api`."""
