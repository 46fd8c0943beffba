"""State in Redis: admission, leases, mail, budgets and live logs. RQ only delivers."""
