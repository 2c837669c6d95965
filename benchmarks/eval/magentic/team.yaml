name: magentic
description: The solver's executor, with its tools and facts, under a Magentic manager.
agents:
  manager:
    instructions: {file: manager.md}
  executor:
    description: Looks up facts and calculates.
    instructions: {file: ../../../coterie/teams/solver/executor.md}
    model: {tool_examples: {file: ../../../coterie/teams/solver/executor-examples.md}}
    tools:
      - {name: lookup_fact, config: {file: ../../../coterie/teams/solver/facts.yaml}}
      - do_math
  summarizer:
    instructions: Answer the task in one sentence. Copy the result from the last report, and never calculate or guess. If the reports do not give it, say that it is not known.
pattern:
  kind: magentic
  manager: manager
  members: [executor]
  summarizer: summarizer
