# yaml-language-server: $schema=team.schema.json
name: shop
description: Answers questions about a shop's stock, and orders more.

agents:
  clerk:
    instructions: You look after a shop's stock. Use your tools, and never guess a number.
    tools:
      - do_math             # Built in.
      - shop_tools:stock    # A function in shop_tools.py.
      - shop_tools:order
    # secrets: [SHOP_TOKEN] # Set only in this agent's environment.

# One turn of one agent. The other kinds are plan-execute, review-loop, magentic and discussion.
pattern:
  kind: graph
  nodes:
    - {id: reply, agent: clerk, inputs: {task: "${task}"}}

limits: {seconds: 600, tokens: 100000}
