//! Layouts of many sizes and shapes.

use unisono_core::layout::{Member, lay_out};
use unisono_core::settings::{LayoutSettings, Shape};

/// A seat, with hosts by their numbers.
struct Seat {
    parent: Option<usize>,
    backup: Option<usize>,
    neighbors: Vec<usize>,
    depth: usize,
}

fn seats(
    shape: Shape,
    degree: Option<u32>,
    hosts: usize,
    rack: impl Fn(usize) -> Option<usize>,
) -> Vec<Seat> {
    let members = Vec::from_iter(
        (0..hosts)
            .map(|host| Member::new(format!("n{host}"), rack(host).map(|rack| rack.to_string()))),
    );
    let mut settings = LayoutSettings::default();
    (settings.shape, settings.degree) = (shape, degree);
    let number = |id| members.iter().position(|member| member.id == id).unwrap();
    Vec::from_iter(
        lay_out(&members, hosts, &settings)
            .into_iter()
            .map(|seat| Seat {
                parent: seat.parent.map(number),
                backup: seat.backup.map(number),
                neighbors: seat.neighbors.into_iter().map(number).collect(),
                depth: seat.depth,
            }),
    )
}

fn depth_and_degree(seats: &[Seat]) -> (usize, usize) {
    let children = |host| {
        seats
            .iter()
            .filter(|seat| seat.parent == Some(host))
            .count()
    };
    (
        seats.iter().map(|seat| seat.depth).max().unwrap(),
        (0..seats.len()).map(children).max().unwrap(),
    )
}

#[test]
fn shapes_have_their_depth_and_degree() {
    let shape = |shape, degree, hosts| depth_and_degree(&seats(shape, degree, hosts, |_| None));
    assert_eq!(shape(Shape::Auto, None, 32), (1, 31));
    assert_eq!(shape(Shape::Auto, None, 1024), (2, 32));
    assert_eq!(shape(Shape::Star, None, 100), (1, 99));
    assert_eq!(shape(Shape::Tree, None, 13), (2, 3));
    assert_eq!(shape(Shape::Tree, Some(1), 5), (4, 1));
}

#[test]
fn every_host_reaches_the_root_and_has_a_backup_that_does_not_depend_on_its_parent() {
    for shape in [Shape::Auto, Shape::Star, Shape::Tree, Shape::Mesh] {
        for (hosts, degree, racks) in [
            (3, None, 1),
            (7, Some(1), 1),
            (50, Some(2), 4),
            (200, None, 9),
        ] {
            let seats = seats(shape, degree, hosts, |host| Some(host % racks));
            let path = |from: usize| {
                Vec::from_iter(
                    std::iter::successors(Some(from), |&host| seats[host].parent).take(hosts + 1),
                )
            };
            for (host, seat) in seats.iter().enumerate().skip(1) {
                assert_eq!(
                    (path(host).len(), path(host).last()),
                    (seat.depth + 1, Some(&0))
                );
                // The root's only child has nobody else to turn to.
                let Some(backup) = seat.backup else {
                    assert!((1..hosts).all(|other| path(other).contains(&host)));
                    continue;
                };
                assert!(!path(backup).contains(&host));
                assert!(seat.parent == Some(0) || !path(backup).contains(&seat.parent.unwrap()));
            }
        }
    }
}

#[test]
fn one_edge_leaves_each_labelled_rack() {
    let seats = seats(Shape::Tree, None, 120, |host| Some(host % 6));
    let crossing = seats
        .iter()
        .enumerate()
        .filter(|(host, seat)| seat.parent.is_some_and(|parent| parent % 6 != host % 6));
    assert_eq!(crossing.count(), 5);
}

#[test]
fn a_mesh_is_symmetric_and_sparse() {
    let seats = seats(Shape::Mesh, None, 500, |_| None);
    for (host, seat) in seats.iter().enumerate() {
        assert!((3..=8).contains(&seat.neighbors.len()));
        assert!(
            seat.neighbors
                .iter()
                .all(|&other| seats[other].neighbors.contains(&host))
        );
    }
}

#[test]
fn a_host_that_is_inserted_anywhere_in_the_list_gives_few_others_a_new_parent() {
    let members = Vec::from_iter((0..1000).map(|host| Member::new(format!("n{host}"), None)));
    for shape in [Shape::Auto, Shape::Tree] {
        let mut settings = LayoutSettings::default();
        settings.shape = shape;
        let before = lay_out(&members, members.len(), &settings);
        for (place, most) in [(1, 200), (20, 200), (500, 30), (1000, 0)] {
            let mut longer = members.clone();
            longer.insert(place, Member::new("new", None));
            let mut after = lay_out(&longer, longer.len(), &settings);
            after.remove(place);
            let moved = (before.iter().zip(&after)).filter(|(old, new)| old.parent != new.parent);
            let moved = moved.count();
            assert!(moved <= most, "{shape}, at {place}: {moved}");
        }
    }
}
