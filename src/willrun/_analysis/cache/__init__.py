"""What is kept between runs: whole reports, facts about single files, and import walks.

docs/reference/cache.md has the rules.
"""
