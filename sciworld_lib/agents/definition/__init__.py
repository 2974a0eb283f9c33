"""The user's files that an agent's commands lead to. They are a part of what defines the agent."""
