//! One run in each of rocprofv3's formats, and files of other kinds.

use serde_json::{Value as Json, json};

use super::*;

const TABLES: [(&str, &str, &str); 5] = [
    (
        "7_agent_info.csv",
        "Node_Id,Logical_Node_Id,Agent_Type,Domain,Location_Id,Name,Product_Name\n",
        "0,0,CPU,0,0,cpu,cpu\n4,1,GPU,0,1280,gfx942,MI300X",
    ),
    (
        "7_kernel_trace.csv",
        "Agent_Id,Queue_Id,Stream_Id,Thread_Id,Dispatch_Id,Kernel_Name,Correlation_Id,Start_Timestamp,\
         End_Timestamp,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,Workgroup_Size_X,\
         Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z\n",
        "Agent 1,3,2,8,1,gemm(float*),11,300,400,512,16,20,4,32,64,2,1,128,4,3",
    ),
    (
        "7_memory_copy_trace.csv",
        "Direction,Stream_Id,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n",
        "MEMORY_COPY_HOST_TO_DEVICE,2,Agent 0,Agent 1,12,500,600",
    ),
    (
        "7_regions_trace.csv",
        CALLS,
        "HIP_RUNTIME_API,hipLaunchKernel,7,8,11,110,120\nMARKER_CORE_RANGE_API,step,7,8,10,100,700\n\
         MARKER_CORE_RANGE_API,done,7,8,13,800,800",
    ),
    (
        "7_counter_collection.csv",
        "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Kernel_Name,Counter_Name,Counter_Value\n",
        "11,1,Agent 1,3,7,8,gemm(float*),SQ_WAVES,5.5",
    ),
];

/// Its keys are sorted, so the records come before the names that they refer to.
pub fn results() -> Json {
    let handle = |handle: u32| json!({"handle": handle});
    let agent = |id, kind: u32, [node, logical, location]: [u32; 3], [name, product]: [&str; 2]| {
        json!({"id": handle(id), "type": kind, "node_id": node, "logical_node_id": logical, "domain": 0,
            "location_id": location, "name": name, "product_name": product})
    };
    let record = |[kind, operation, id, start, end]: [u32; 5]| {
        json!({"kind": kind, "operation": operation, "thread_id": 8, "correlation_id": {"internal": id, "external": 0},
            "start_timestamp": start, "end_timestamp": end, "stream_id": handle(2)})
    };
    let (mut dispatch, mut copy) = (record([0, 0, 11, 300, 400]), record([2, 0, 12, 500, 600]));
    dispatch["dispatch_info"] = json!({"agent_id": handle(91), "queue_id": handle(3), "kernel_id": 5, "dispatch_id": 1,
        "private_segment_size": 16, "group_segment_size": 512,
        "workgroup_size": {"x": 64, "y": 2, "z": 1}, "grid_size": {"x": 128, "y": 4, "z": 3}});
    (copy["src_agent_id"], copy["dst_agent_id"]) = (handle(90), handle(91));
    let counts = [1.5, 4.0].map(|value| json!({"counter_id": handle(6), "value": value}));
    json!({"rocprofiler-sdk-tool": [{
        "metadata": {"pid": 7, "node": {"hostname": "first"}},
        "agents": [agent(90, 1, [0, 0, 0], ["cpu", "cpu"]), agent(91, 2, [4, 1, 1280], ["gfx942", "MI300X"])],
        "counters": [{"id": handle(6), "name": "SQ_WAVES"}],
        "strings": {
            "buffer_records": [
                {"kind": "HIP_RUNTIME_API", "operations": ["hipFree", "hipLaunchKernel"]},
                {"kind": "MARKER_CORE_RANGE_API", "operations": ["roctxMarkA", "roctxThreadRangeA"]},
                {"kind": "MEMORY_COPY", "operations": ["MEMORY_COPY_HOST_TO_DEVICE"]}],
            "marker_api": [{"key": 10, "value": "step"}, {"key": 13, "value": "done"}]},
        "kernel_symbols": [{"kernel_id": 5, "formatted_kernel_name": "gemm(float*)", "arch_vgpr_count": 20,
            "accum_vgpr_count": 4, "sgpr_count": 32}],
        "callback_records": {"counter_collection": [{"thread_id": 8, "dispatch_data": dispatch, "records": counts}]},
        "buffer_records": {"kernel_dispatch": [dispatch], "memory_copy": [copy], "hip_api": [record([0, 1, 11, 110, 120])],
            "marker_api": [record([1, 1, 10, 100, 700]), record([1, 0, 13, 800, 800])], "of_a_later_release": [1]}
    }]})
}

#[test]
fn json_gives_the_same_trace_as_csv_and_both_together_count_once() {
    let (expected, text) = (alone(&TABLES), results().to_string());
    assert_eq!((jobs(&expected).count(), spans(&expected).count()), (2, 3));
    let file = ("7_results.json", "", &*text);
    assert_eq!(alone(&[file]), expected);
    assert_eq!(alone(&[&TABLES[..], &[file]].concat()), expected);
}

#[test]
fn files_of_several_hosts_are_refused() {
    let first = results().to_string();
    let mut import = read(&[
        ("a", "", &first),
        ("b", "", &first.replace("first", "second")),
    ])
    .unwrap();
    let error = import.write(&[], &mut Vec::new()).unwrap_err().to_string();
    assert!(error.contains("such as first and second"), "{error}");
}

/// The rows' ids differ from the ids that they stand for, and one counter is streamed.
#[cfg(unix)]
const DATABASE: &str = r#"
    CREATE TABLE rocpd_info_node_u (id INTEGER PRIMARY KEY, hostname);
    CREATE TABLE rocpd_info_process_u (id INTEGER PRIMARY KEY, pid);
    CREATE TABLE rocpd_info_thread_u (id INTEGER PRIMARY KEY, pid, tid);
    CREATE TABLE rocpd_string_u (id INTEGER PRIMARY KEY, string);
    CREATE TABLE rocpd_info_agent_u (id INTEGER PRIMARY KEY, type, absolute_index, logical_index, name, product_name, extdata);
    CREATE TABLE rocpd_info_kernel_symbol_u (id INTEGER PRIMARY KEY, display_name, arch_vgpr_count, accum_vgpr_count, sgpr_count);
    CREATE TABLE rocpd_info_pmc_u (id INTEGER PRIMARY KEY, name);
    CREATE TABLE rocpd_event_u (id INTEGER PRIMARY KEY, category_id, stack_id, correlation_id, extdata);
    CREATE TABLE rocpd_pmc_event_u (id INTEGER PRIMARY KEY, event_id, sample_id, pmc_id, value);
    CREATE TABLE rocpd_region_u (id INTEGER PRIMARY KEY, tid, start, "end", name_id, event_id, extdata);
    CREATE TABLE rocpd_track_u (id INTEGER PRIMARY KEY, tid);
    CREATE TABLE rocpd_sample_u (id INTEGER PRIMARY KEY, track_id, timestamp, event_id);
    CREATE TABLE rocpd_memory_copy_u (id INTEGER PRIMARY KEY, start, "end", name_id, src_agent_id, dst_agent_id, stream_id, event_id);
    CREATE TABLE rocpd_kernel_dispatch_u (id INTEGER PRIMARY KEY, tid, agent_id, kernel_id, dispatch_id, queue_id, stream_id,
        start, "end", private_segment_size, group_segment_size, workgroup_size_x, workgroup_size_y, workgroup_size_z,
        grid_size_x, grid_size_y, grid_size_z, event_id);
    INSERT INTO rocpd_info_node_u VALUES (1, 'first');
    INSERT INTO rocpd_info_process_u VALUES (1, 7);
    INSERT INTO rocpd_info_thread_u VALUES (2, 1, 8);
    INSERT INTO rocpd_string_u VALUES (1, 'HIP_RUNTIME_API'), (2, 'hipLaunchKernel'), (3, 'MARKER_CORE_RANGE_API'),
        (4, 'roctxThreadRangeA'), (5, 'MEMORY_COPY_HOST_TO_DEVICE');
    INSERT INTO rocpd_info_agent_u VALUES (8, 'CPU', 0, 0, 'cpu', 'cpu', '{}'),
        (9, 'GPU', 4, 1, 'gfx942', 'MI300X', '{"domain": 0, "location_id": 1280}');
    INSERT INTO rocpd_info_kernel_symbol_u VALUES (5, 'gemm(float*)', 20, 4, 32);
    INSERT INTO rocpd_info_pmc_u VALUES (6, 'SQ_WAVES');
    INSERT INTO rocpd_event_u VALUES (1, 1, 11, 0, '{}'), (2, 3, 10, 0, '{"message": "step"}'),
        (3, 3, 13, 0, '{"message": "done"}'), (4, NULL, 11, 0, '{}'), (5, NULL, 12, 0, '{}');
    INSERT INTO rocpd_pmc_event_u VALUES (1, 4, NULL, 6, 1.5), (2, 4, NULL, 6, 4), (3, 4, 2, 6, 100);
    INSERT INTO rocpd_region_u VALUES (1, 2, 110, 120, 2, 1, '{}'), (2, 2, 100, 700, 4, 2, '{}');
    INSERT INTO rocpd_track_u VALUES (1, 2);
    INSERT INTO rocpd_sample_u VALUES (1, 1, 800, 3), (2, 1, 350, 4);
    INSERT INTO rocpd_memory_copy_u VALUES (1, 500, 600, 5, 8, 9, 2, 5);
    INSERT INTO rocpd_kernel_dispatch_u VALUES (1, 2, 9, 5, 1, 3, 2, 300, 400, 16, 512, 64, 2, 1, 128, 4, 3, 4);
"#;

#[test]
#[cfg(unix)]
fn a_database_gives_the_same_trace_as_csv_or_names_what_is_wrong() {
    let import = |change: &str| -> Result<Vec<Item>> {
        let file = tempfile::NamedTempFile::new()?;
        let script = format!("BEGIN; {DATABASE} {change}; COMMIT");
        rusqlite::Connection::open(file.path())?.execute_batch(&script)?;
        let (mut import, mut items) = (Import::default(), Vec::new());
        import.read_database(Path::new("a.db"), file.path(), &|_, _| {})?;
        import.write(&[], &mut items).map(|()| items)
    };
    assert_eq!(import("").unwrap(), alone(&TABLES));
    for (change, problem) in [
        (
            "UPDATE rocpd_kernel_dispatch_u SET start = 401",
            "row 1 of rocpd_kernel_dispatch: it ends at 400",
        ),
        (
            "UPDATE rocpd_region_u SET start = 1.5",
            "row 1 of rocpd_region: Invalid column type Real",
        ),
        (
            "DELETE FROM rocpd_info_kernel_symbol_u",
            "rocpd_info_kernel_symbol has no row 5",
        ),
        (
            "ALTER TABLE rocpd_region_u RENAME tid TO track_id",
            "version 3 of the schema (no such column: tid",
        ),
        (
            "DROP TABLE rocpd_info_process_u",
            "it is an SQLite database without rocpd's tables",
        ),
    ] {
        let error = format!("{:#}", import(change).unwrap_err());
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_file_of_another_kind_is_named_and_spoils_no_folder() {
    let streamed = TABLES[4].1.replace('\n', ",Timestamp\n");
    let mut import = read(&TABLES).unwrap();
    for (name, content, kind) in [
        (
            "a.csv",
            "Sample_Timestamp,Dispatch_Id,Correlation_Id\n1,1,1",
            "PC samples",
        ),
        (
            "7_spm_counter_collection_trace.csv",
            &streamed,
            "streamed counters",
        ),
        (
            "7_graph_node_trace.csv",
            "Kernel_Name,Node_Id,Graph_Id\nk,1,1",
            "only some of the columns",
        ),
        ("a.csv", "epoch,loss\n1,0.5", "text without the header"),
        (
            "a.json",
            "{\"epoch\": 1}\n{\"epoch\": 2}",
            "JSON without the key",
        ),
        ("a.json", "[{\"ph\": \"X\"}]", "a JSON array"),
        (
            "a.json",
            "{\"traceEvents\": [{\"ph\": \"X\", \"cat\": \"v8\"}]}",
            "a Chrome trace without",
        ),
        ("a.json", "\n\x05\x01", "a Perfetto trace"),
    ] {
        let read = import.read(Path::new(name), content.as_bytes());
        import.skip_if_foreign(Path::new(name), read).unwrap();
        assert!(import.notes.pop().unwrap().contains(kind), "{kind}");
    }
    let mut items = Vec::new();
    import.write(&[], &mut items).unwrap();
    assert_eq!(items, alone(&TABLES));
}
