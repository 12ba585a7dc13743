"""`jmod2 compile`."""

import click


@click.command("compile")
def compile_kernels() -> None:
    """Compile the kernels of the nodes and the simulator now, so that no first start has to wait for them."""
    from jmod2.kernel_loading import load_kernels
    from jmod2.sim.simulation import Scenario, Simulation
    from jmod2_planner.warm_up import warm_up_fence, warm_up_octomap, warm_up_range_scan, warm_up_tracker

    click.echo("Compiling the kernels that are not in the cache, which may take a minute")
    load_kernels()
    warm_up_fence()
    warm_up_octomap()
    warm_up_range_scan()
    warm_up_tracker()
    Simulation(Scenario()).warm_up()


COMMANDS = (compile_kernels,)
