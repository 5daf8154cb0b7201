import click


@click.command("devices")
def command() -> None:
    """List the Android phones that adb can see."""
    from edgeproof.report.text import printable, table
    from edgeproof_runners.adb.discovery import NO_PHONE, attached

    phones = attached()
    if not phones:
        click.echo(f"No phone is attached. {NO_PHONE}")
        return
    rows = [(p.serial, p.model, p.soc, p.android, p.state) for p in phones]
    click.echo(table(rows, header=("serial", "model", "SoC", "Android", "state")))
    for phone in phones:
        if phone.advice:
            click.echo(printable(f"{phone.serial}: {phone.advice}"))
