name: solver
description: Answers questions with exact arithmetic and facts about the fictional Embr Corp.
agents:
  planner:
    instructions: {file: planner.md}
  executor:
    description: Looks up facts and calculates.
    instructions: {file: executor.md}
    model: {tool_examples: {file: executor-examples.md}}
    tools:
      - {name: lookup_fact, config: {file: facts.yaml}}
      - do_math
  reviewer:
    instructions: {file: reviewer.md}
pattern:
  kind: plan-execute
  planner: planner
  executors: [executor]
  reviewer: reviewer
  iterations: 3
  check_numbers: true
