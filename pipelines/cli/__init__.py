"""The command line.

main.py has arguments.py parse the words, and turns errors into exit statuses. It imports only the
module of the command that runs: jobs.py, finished.py or inspect.py. summary.py words what they
print, and masks.py shows which tokens are trained. flex.py is the Flex Template's way in.
"""
