"""Types that every other layer shares: values, events, policy, settings and errors."""
