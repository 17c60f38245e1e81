"""The asv suite.

asv imports this folder under another name, and runs it against other commits of plugrad. So its
modules import each other relatively, and nothing else from `plugrad._bench`.
"""
