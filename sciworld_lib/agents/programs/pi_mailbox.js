// An extension of Pi's. After each tool call it gives the running agent what is in the mailbox.
import { readFileSync, renameSync, unlinkSync } from "node:fs";
import { dirname, join } from "node:path";

const mailbox = join(dirname(process.env.PI_CODING_AGENT_DIR), "message.json");
const taken = `${mailbox}.taken`;

export default function (pi) {
  pi.on("tool_execution_end", () => {
    try {
      renameSync(mailbox, taken);
    } catch {
      return;
    }
    pi.sendUserMessage(JSON.parse(readFileSync(taken, "utf8")), { deliverAs: "steer" });
    unlinkSync(taken);
  });
}
