"""One module per scenario. Each defines `async def run_scenario(harness)`."""
