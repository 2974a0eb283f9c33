// Node runs this before Gemini CLI, so that a signal ends it at once.
// Its own handler would abort the open request, and erase all that was said and done since the turn's prompt.
for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) {
  process.on(signal, () => process.kill(process.pid, "SIGKILL"));
}
// The agent's commands get only the user's own options.
process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/^--require "[^"]*" /, "");
