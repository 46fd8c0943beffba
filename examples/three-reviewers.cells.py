# Three reviewers read the same source with a question each, and their answers are put together.
#
#   scripts/run run --script examples/three-reviewers.cells.py --source examples/pricing \
#       --model anthropic:NAME

# %%
QUESTIONS = {
    "correctness": "Where does the code give a wrong result? Look at boundaries and rounding.",
    "robustness": "Which inputs make it crash, or pass through unchecked?",
    "tests": "Which of its behaviour could break without any test failing?",
}
VERDICT = {
    "type": "object",
    "required": ["summary", "unsure_about"],
    "properties": {
        "summary": {"type": "string"},
        "unsure_about": {"type": "array", "items": {"type": "string"}},
    },
}
# A child sees only its prompt, so the prompt says everything.
BRIEF = (
    "Review the project in /workspace for one question only. {question} Run the code to check "
    "each suspicion. Report every real fault with findings.add, with a reproducer."
)

receipts = [
    await rlm.spawn(BRIEF.format(question=question), name=name, output=VERDICT)
    for name, question in QUESTIONS.items()
]

# %%
# A receipt says only that the child exists. This waits, holding no slot, for what they found.
for row in await rlm.collect(receipts, timeout=1800):
    if row.status == "completed":
        print(f"{row.name}: {row.answer['summary']}")
        for doubt in row.answer["unsure_about"]:
            print(f"  unsure: {doubt}")
    else:
        print(f"{row.name} did not finish ({row.status}): {row.error}")
