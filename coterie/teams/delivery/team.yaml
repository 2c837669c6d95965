name: delivery
description: Turns a request for software into requirements, tested files and an approval note.
model: {temperature: 0.2}
agents:
  analyst:
    description: Business analyst. Turns a request into requirements, and writes no code.
    instructions: {file: prompts/analyst.md}
  engineer:
    description: Software engineer. Builds what the requirements say, as files with tests.
    instructions: {file: prompts/engineer.md}
  tester:
    description: Runs Python tests in a sandbox.
    handler: run_tests
  owner:
    description: Product owner. Checks the work against the requirements, and approves or not.
    instructions: {file: prompts/owner.md}
pattern:
  kind: review-loop
  analyst: analyst
  author: engineer
  tester: tester
  reviewer: owner
  cycles: 3
limits: {seconds: 600}
