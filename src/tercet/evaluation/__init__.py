"""Did training help, and at which distance should one say yes?"""
