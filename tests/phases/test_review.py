"""sw review, against a scripted endpoint."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from support.project import KEY
from support.tex import compile_pdf, needs_tex
from support.writer import REVIEW


@pytest.fixture
def endpoint(project):
    """Answers with the next of its `replies`, or when there is none with a refusal."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.asked.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200 if server.replies else 401)
            self.end_headers()
            reply = {"choices": [{"message": {"content": server.replies.pop(0)}}]} if server.replies else {}
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.replies = [], []
        project.env |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "OPENAI_API_KEY": KEY}
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@needs_tex
def test_any_pdf_is_reviewed_and_no_answer_is_paid_for_twice(project, endpoint):
    pdf = compile_pdf(r"\documentclass{article}\begin{document}On widgets\end{document}", {})
    (project.folder / "a paper.pdf").write_bytes(pdf)
    command = ("review", "a paper.pdf", "--model", "llama3:8b", "--reviews", 2)
    endpoint.replies = [
        json.dumps(REVIEW | {"Overall": 11}),
        f"Here {{it}} is:\n```json\n{json.dumps(REVIEW)}\n```",
    ]
    assert "The same command carries on" in project.sw(*command, status=1)
    assert "Overall must be" in endpoint.asked[1]["messages"][-1]["content"]
    endpoint.replies = [json.dumps(REVIEW | {"Overall": 7}), json.dumps(REVIEW | {"Summary": "\x1b[2JBoth."})]
    output = project.sw(*command)
    assert "Reject, 6 of 10. Written by a language model" in output and "\x1b" not in output
    assert project.sw_json(*command) == json.loads((project.folder / "a paper.review.json").read_text())
    assert len(endpoint.asked) == 5 and {request["model"] for request in endpoint.asked} == {"llama3:8b"}
    assert all("On widgets" in request["messages"][1]["content"] for request in endpoint.asked)
    assert "is not this model's review" in project.sw("review", "a paper.pdf", "--model", "other", status=1)


@needs_tex
def test_a_cap_holds_across_calls(project, endpoint):
    pdf = compile_pdf(r"\documentclass{article}\begin{document}On widgets\end{document}", {})
    (project.folder / "x.pdf").write_bytes(pdf)
    endpoint.replies = [json.dumps(REVIEW)] * 4
    command = ("review", "x.pdf", "--model", "m")
    assert "--price input=" in project.sw(*command, "--usd", 0.01, status=1) and not endpoint.asked
    command += ("--price", "input=1000,output=1000")
    for _ in range(2):
        assert "the cap of $0.01 was reached" in project.sw(*command, "--usd", 0.01, status=1)
        assert len(endpoint.asked) == 1
    assert "no full count for 4 requests" in project.sw(*command, "--usd", 50)


@pytest.mark.parametrize("content", [b"", b"%PDF-1.7 cut short", b"<html>"])
def test_what_is_no_pdf_is_refused_before_any_request(project, endpoint, content):
    (project.folder / "x.pdf").write_bytes(content)
    assert "x.pdf can't be read as a PDF" in project.sw("review", "x.pdf", "--model", "m", status=1)
    assert not endpoint.asked
