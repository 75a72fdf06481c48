from hybrid.bench import main


def test_each_route_and_number_of_clients_is_measured(open_tiny, tmp_path, capsys):
    open_tiny("modernbert+aligned").save(tmp_path)
    main(["serve", "--model", str(tmp_path), "--routes", "generate", "embed", "--clients", "1", "2", "--requests", "1"])
    rows = [line.replace("|", "").split() for line in capsys.readouterr().out.splitlines() if line.startswith("| /")]
    assert [row[:2] for row in rows] == [["/generate", "1"], ["/generate", "2"], ["/embed", "1"], ["/embed", "2"]]
    assert all(float(row[2]) > 0 for row in rows)
