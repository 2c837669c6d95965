name: trip
description: Plans a day out or a trip, with six specialists and a budget that adds up.
model: {temperature: 0.2}
agents:
  manager:
    instructions: {file: prompts/manager.md}
  weather:
    description: Gets the forecast.
    instructions: {file: prompts/weather.md}
    tools: [weather, web_search]
  activities:
    description: Finds things to see and do.
    instructions: {file: prompts/activities.md}
    tools: [web_search, report_constraint]
  restaurants:
    description: Finds places to eat.
    instructions: {file: prompts/restaurants.md}
    tools: [web_search]
  transport:
    description: Plans getting there and around.
    instructions: {file: prompts/transport.md}
    tools: [web_search, report_constraint]
  events:
    description: Finds what is on.
    instructions: {file: prompts/events.md}
    tools: [web_search]
  budget:
    description: Totals the others' prices against the budget.
    instructions: {file: prompts/budget.md}
    tools: [total_budget, web_search]
  summarizer:
    instructions: {file: prompts/summarizer.md}
pattern:
  kind: magentic
  manager: manager
  members: [weather, activities, restaurants, transport, events, budget]
  summarizer: summarizer
  rounds: 10
  stalls: 2
  replans: 3
