"""Takes an agent through one turn in version 1 of the Agent Client Protocol, and prints what it does.

It runs in the sandbox, which has only the standard library. Its argument is the file with the turn's plan,
and its input is the prompt. Each line of its output is a JSON event, whose `type` is agent, conversation,
text, reasoning, call, result, update, alive, stopped or failed. With an empty prompt it ends once the
conversation is open.
"""
