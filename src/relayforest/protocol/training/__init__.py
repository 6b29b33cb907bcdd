"""The steps that turn the sites' rows into trees and votes."""
