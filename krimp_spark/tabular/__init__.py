"""What real tables need before and after their cells are items: markers, rules, bins and pools of rare values."""
