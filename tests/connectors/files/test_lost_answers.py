"""A file of changes whose server's answer is lost is not sent again, though it has been collected since."""

import pytest

from syncline.tasks.repair.resolve_step import resolve_all


def lose_s3_answers(patch, collect):
    from aiobotocore.httpsession import AIOHTTPSession
    from botocore.exceptions import ConnectionClosedError

    send = AIOHTTPSession.send

    async def without_answer(self, request):
        response = await send(self, request)
        if request.method != "PUT":
            return response
        await response.content
        collect()
        raise ConnectionClosedError(endpoint_url=request.url)

    patch.setattr(AIOHTTPSession, "send", without_answer)


def lose_sftp_answers(patch, collect):
    from paramiko import SFTPClient

    rename = SFTPClient.rename

    def without_answer(*arguments):
        rename(*arguments)
        collect()
        raise TimeoutError

    patch.setattr(SFTPClient, "rename", without_answer)


@pytest.mark.parametrize(("kind", "lose_answers"), [("s3", lose_s3_answers), ("sftp", lose_sftp_answers)])
def test_a_person_tells_whether_it_arrived(workspace, new_inbox, monkeypatch, kind, lose_answers):
    folder = new_inbox(kind)
    folder.put("feed.csv", "sku\na\n")
    workspace.step("key: sku", source="connection: inbox, files: feed.csv", target="file: c.csv, write: changes")
    workspace.connect("shop", folder.options)
    collected = []

    def collect():
        collected.append(folder.get("c.csv"))
        if kind == "s3":
            folder.client.delete_object(Bucket=folder.bucket, Key=f"{folder.prefix}c.csv")
        else:
            (folder.root / "c.csv").unlink()

    with monkeypatch.context() as patch:
        lose_answers(patch, collect)
        assert "has not confirmed c.csv" in workspace.run().error
    assert "syncline resolve job --all --sent" in workspace.run().error
    resolve_all(workspace.request(), sent=True)
    assert workspace.run().status == "success"
    assert (collected, folder.names()) == ([b"sku\na\n"], ["feed.csv"])
